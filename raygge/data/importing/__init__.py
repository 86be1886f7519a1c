"""Makes a store from the files that researchers have.

    file -> `tables` -> `detect` -> a Description -> `rows` -> `questions` -> `build` -> `draft`

`detect` makes every guess about a file of questions, and `layouts.yaml` holds what it knows of
public datasets. Reading only follows the description. Every image of every layout of features
becomes a `features.Entry`, so all layouts make the same store. `pipeline` gives the order of work.
"""
