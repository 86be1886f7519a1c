# What the importer knows of public datasets' files. Keys match without case or punctuation.

# The keys in use for each field, best first.
usual_keys:
  question_id: [question_id, qid, ques_id, id]
  question: [question, question_text, sent, query, text, questions]
  image: [image_name, img_name, image_file, image_filename, image_path, img_path, file_name, image, img]
  image_id: [image_id, img_id, iid]
  answer: [multiple_choice_answer, answer, answer_text, gt_answer, ans]
  answers: [answers]
  answer_scores: [answer_scores, scores, weights]
  question_type: [question_type, ques_type, qtype]
  answer_type: [answer_type, ans_type, atype]
  split: [split]

# These count only where records have no other answers.
spare_keys:
  answers: [direct_answers]
  answer: [label]

# VQA's zips also hold the same questions with choices, and test-dev, which is a part of test.
skipped_in_zips: MultipleChoice_|_test-dev

# The first layout whose `when` keys are all present applies. `description.Layout` explains the rest.
layouts:
  ChartQA:
    when: [imgname, query, label]
    fields: {answer: label}
  DAQUAR:
    lines: .*\b(?P<image>image\d+)\s*\?$
    fields: {answer: answer}
    # The image's number would be a word by which a model could learn each image by heart.
    replace: {question: {'\bimage\d+': image}}
  DocVQA:
    when: [question, ucsf_document_id]
    answers: alternatives
  InfographicVQA:
    when: [question, image_local_name]
    fields: {image: image_local_name, answer_type: ""}
    answers: alternatives
  PlotQA:
    when: [question_string, image_index, template]
    fields: {question: question_string, image: image_index}
  FigureQA:
    when: [question_string, image_index, color1_name]
    # Its question_id is the number of the question's template.
    fields: {question: question_string, image: image_index, question_type: question_id, question_id: ""}
    replace: {answer: {^0$: "no", ^1$: "yes"}}
  LLaVA:
    when: [conversations]
    fields: {turns: conversations}
    replace: &prompts
      question: {'\s*Answer the question using a single word or phrase\.?': ""}
  chat:
    when: [messages]
    fields: {turns: messages, image: images}
    replace: *prompts
  LXMERT:
    when: [sentf]
    fields: {texts_by_source: sentf, labels_by_source: labelf, scores: label}
  MUSIC-AVQA:
    when: [question_content, templ_values]
    fields: {question: question_content, blanks: templ_values, image: video_id, answer: anser}
  Visual7W:
    when: [qa_pairs, image_id]
    fields: {each: qa_pairs, question_id: qa_id}
  Visual Genome:
    when: [qas]
    fields: {each: qas, question_id: qa_id}
