"""Vocabularies, real and as people save them."""

import pytest

import yt8m_grain as yt


def test_every_real_vocabulary_is_read(real):
    read = {path.stem: yt.Vocabulary.from_csv(path) for path in real.glob("vocabulary/*.csv")}
    names = read["vocabulary"].names
    assert list(names) == list(range(3862)) and list(names.values()).count("") == 56
    assert names[0] == read["label_names_2018"].names[0] == "Game"
    with_commas = {n: name for n, name in read["label_names_2018"].names.items() if "," in name}
    assert with_commas and all(names[n] == name for n, name in with_commas.items())
    assert read["segment_vocabulary"].indices() == read["segment_label_ids"].indices()
    assert len(read["segment_label_ids"]) == 1000
    assert read["audioset_class_labels_indices"].indices(["Child speech, kid speaking"]) == [3]


def from_text(tmp_path, text):
    (tmp_path / "v.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return yt.Vocabulary.from_csv(tmp_path / "v.csv")


@pytest.mark.parametrize(
    "text",
    [
        'Index,Name\n1,"Tea, hot"\n0,Café\n',
        "\ufeffINDEX;name\r\n;\r\n0;Café\r\n\r\n1;Tea, hot\r\n",
        "Our classes\n\nname\tindex\nCafé\t0\nTea, hot\t1",
        'Exported,today,,\nIndex,Name,Count,Url\n0,Café,5,x\n1,"Tea, hot",2,y\n',
        "Our classes,\nlabel_id, label_name\n0, Café\n1, Tea, hot\n",
        "Café\nTea, hot\n",
        '# Our classes\r\nname\r\nCafé\r\n"Tea, hot"\r\n\r\n',
        "0,Café\n1,Tea, hot\n",
        'Our classes\n1,"Tea, hot",/m/07clx\n0,Café,/m/02vqfm\n',
        "0 Café\n1 Tea, hot\n",
        "0\t/m/02vqfm\tCafé\n1\t/m/07clx\tTea, hot\n",
        "/m/02vqfm\tCafé\n/m/07clx\tTea, hot\n",
        "c000 Café\nc001 Tea, hot\n",
        '"Tea, hot",1\nCafé,0\n',
    ],
)
def test_any_way_of_saving_gives_the_same_names(tmp_path, text):
    assert from_text(tmp_path, text).names == {0: "Café", 1: "Tea, hot"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("dog,5\ncat,90\n", "several columns, and none of class indices"),
        ("Our classes\n\ndog\ncat\n", "could be a title or class 0"),
        ("0,dog\n1,cat\n1,fox\n", "line 3: class 1 is listed twice"),
        ("0,dog\n1,cat\nfox\n", "line 3 begins with 'fox'"),
        ("3\n7\n", "only numbers"),
        ("Index,Name\n0,Game\nx,Car\n", "line 3: the index is 'x'"),
        ("Index,Name\n0,Game\n0,Car\n", "line 3: class 0 is listed twice"),
        ('Index,Name\n0,"Game\n1,Car\n', "Mend its quotes"),
        ("Index,Name\n0,Café\n".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_vocabulary_that_cannot_be_read_says_why(tmp_path, text, message):
    with pytest.raises(yt.DataError, match=message):
        from_text(tmp_path, text)


def test_a_name_that_two_classes_share_is_not_guessed(tmp_path):
    with pytest.raises(yt.DataError, match=r"names the classes \[0, 1\]"):
        from_text(tmp_path, "Index,Name\n0,Bass\n1,Bass\n").indices(["bass"])


@pytest.mark.parametrize(
    "text",
    [
        '["Café", "7"]',
        '{"7": 1, "Café": 0}',
        '{"7": "1", "Café": "0"}',
        '{"1": "7", "0": "Café"}',
        '{"0": ["n0001", "Café"], "1": ["n0002", "7"]}',
    ],
)
def test_json_is_a_list_or_a_mapping_either_way(tmp_path, text):
    (tmp_path / "v.json").write_text(text)
    assert yt.Vocabulary.from_csv(tmp_path / "v.json").names == {0: "Café", 1: "7"}


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"a": 0, "b": 0}', "listed twice"), ('[{"id": 1}]', "pairs 0 with"), ("[", "not valid")],
)
def test_json_of_another_shape_says_why(tmp_path, text, message):
    (tmp_path / "v.json").write_text(text)
    with pytest.raises(yt.DataError, match=message):
        yt.Vocabulary.from_csv(tmp_path / "v.json")


PETS = yt.Vocabulary({0: "dog", 2: "cat"}, {"/m/01yrx": 2})


def pets(folder, vocabulary=PETS):
    examples = [{"id": f"{folder.name}{n}", "labels": [2 * n], "x": [1.0 * n]} for n in range(2)]
    return yt.write(examples, folder, vocabulary=vocabulary).path


def test_a_dataset_keeps_its_vocabulary_and_trusts_no_other(tmp_path, command):
    path = pets(tmp_path / "a")
    (tmp_path / "a/vocabulary.csv").write_text("index,name\n0,cat\n2,dog\n")
    assert yt.load(yt.DataConfig(path, 2, classes="/m/01yrx, dog")).classes.tolist() == [2, 0]
    assert command("show", path, "--class", "cat").out == "a1\n"
    assert yt.convert(path, tmp_path / "copy").vocabulary == PETS
    (kept,) = (tmp_path / "a").glob("vocabulary-*.json")
    kept.write_text(kept.read_text().replace("dog", "fox"))
    assert kept.name in command("verify", path).out
    with pytest.raises(yt.DataError, match="damaged or swapped"):
        yt.load(yt.DataConfig(path, 2, classes="cat"))


def test_tfrecords_keep_a_vocabulary_without_a_table_of_labels(real, tmp_path):
    words = real / "audioset/A0.tfrecord", tmp_path / "data"
    names = real / "vocabulary/audioset_class_labels_indices.csv"
    assert yt.convert(*words, vocabulary=names).vocabulary.names[74] == "Dog"
    assert len(yt.convert(*words, vocabulary=names).vocabulary) == 527
    with pytest.raises(yt.DataError, match="without this vocabulary"):
        yt.convert(*words, vocabulary=real / "vocabulary/vocabulary.csv")


def test_only_a_class_with_two_names_keeps_datasets_apart(tmp_path):
    first, bare = pets(tmp_path / "a"), pets(tmp_path / "b", None)
    longer = pets(tmp_path / "c", yt.Vocabulary({0: "Dog", 1: "fox", 2: "cat"}))
    other = pets(tmp_path / "d", yt.Vocabulary({0: "dog", 2: "owl"}))
    assert yt.load(yt.DataConfig([first, bare, longer], 2, classes="fox")).classes == [1]
    with pytest.raises(yt.DataError, match=r"Class 2 has two names: 'cat' in .* and 'owl'"):
        yt.load(yt.DataConfig([first, other], 2))
    renamed = yt.convert(other, tmp_path / "renamed", vocabulary=yt.Dataset(first).vocabulary)
    assert yt.load(yt.DataConfig([first, renamed], 2)).rows_per_epoch == 4
    with pytest.raises(yt.DataError, match="vocabulary"):
        pets(tmp_path / "e", yt.Vocabulary({0: "dog", 1: "cat"}))
