"""Bytes become text exactly, or the error names the cause."""

import pickle

import pytest

from raygge.data.importing.description import FieldFlags
from raygge.data.importing.extras import read_glove
from raygge.data.importing.input_files import File, is_json_or_pickle, read_values
from raygge.data.importing.splitting import read_ids
from raygge.data.importing.values import as_text, id_key, image_key
from raygge.errors import InputError
from raygge.files import read_text

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]


@pytest.mark.parametrize("key", [as_text, id_key, image_key])
def test_undecodable_ids_are_refused_rather_than_merged(key):
    assert key("café".encode()) == "café"
    assert key(b"7\0\0\0\0\0") == "7"
    with pytest.raises(InputError, match=r"caf\\xe9.*not UTF-8"):
        key("café".encode("cp1252"))


def test_a_pickled_list_of_undecodable_ids_is_refused_by_name(tmp_path):
    (tmp_path / "ids.pkl").write_bytes(pickle.dumps([b"q\xe8", b"q\xe9"]))
    with pytest.raises(InputError, match=r"ids\.pkl.*q\\xe8.*not UTF-8"):
        read_ids(File(tmp_path / "ids.pkl"), set(), FieldFlags.parse())


def test_odd_bytes_in_word_vectors_are_no_word_of_the_questions(tmp_path):
    (tmp_path / "g").write_bytes(b"caf\xe9 1 1\n? 2 2\n\x85 3 3\n" + "ÉTÉ 4 4\ndog 5 5".encode())
    vectors = read_glove(tmp_path / "g", ["caf\ufffd", "\ud83d", "été", "dog"])
    assert vectors.tolist() == [[0, 0], [0, 0], [4, 4], [5, 5]]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_reader_takes_every_unicode_encoding(tmp_path, encoding):
    text = '{"é":\r\n"猫"}\n'
    (path := tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(path) == File(path).read_text() == text
    assert is_json_or_pickle(File(path))
    assert read_values(File(path)) == [{"é": "猫"}]
    assert [line.decode().strip() for line in File(path).lines()] == text.split()


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_a_cut_file_is_reported_in_its_own_encoding(tmp_path, encoding):
    (path := tmp_path / "file").write_bytes("a\n上\nb".encode(encoding)[:-1])
    cause = f"this is not {encoding.upper()}.*truncated"
    with pytest.raises(InputError, match=f"file, line 3: {cause}"):
        read_text(path)
    with pytest.raises(InputError, match=f"file: {cause}"):
        list(File(path).lines())
