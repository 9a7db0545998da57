"""Every setting that a message proposes can be pasted into the spec, and then the file converts."""

import pytest

from shardmill.errors import DataError
from tests.support.advice import proposals
from tests.support.datasets import in_order


def lines(template, count=6):
    return "".join(template.format(n=n, half=n + 0.5) + "\n" for n in range(1, count + 1))


LATE = "id,text\n" + f"1,{'x' * 999}\n" * 2200
"""More than the head, from which the dialect is worked out."""
UNSAMPLED = f"1\t2.5\t{'x' * 999}\n" * 4000

# The file, and the last row that its first advice gives.
STOPS = {
    "two delimiters": ("a,b;c\nd,e;f\n", ["d", "e;f"]),
    "a title or one column": ("Scores\n1,2\n3,4\n", [3, 4]),
    "names below titles": ("Sales;;Jan 2026\nid;name;amt\n1;a;1,5\n2;b;2,5\n", [2, "b", 2.5]),
    "a dot among semicolons": ("a;b\n1.234;1\n12.500;2\n", [12.5, 2]),
    "numbered columns": ("0,1\n5,7\n6,9\n", [6, 9]),
    "sentences": (lines("line {n} is here\tZeile {n} ist hier"), ["line 6 is here", "Zeile 6 ist hier"]),
    "file names": ("a.jpg,cat\nb.jpg,dog\nc.jpg,owl\n", ["c.jpg", "owl"]),
    "spaces between integers": ("a b c\n" + lines("{n} 7 2"), [6, 7, 2]),
    "spaces below a comment": ("# x y\n" + lines("{half} 2.5"), [6.5, 2.5]),
    "colons": ("user:uid\n" + lines("u{n}:{n}"), ["u6", 6]),
    "R with spaces": ('"mass" "kind"\n' + lines('"{n}" {half} "a b"'), [6, 6.5, "a b"]),
    "R with commas": ('"mass","kind"\n' + lines('"r{n}",{half},"a"'), ["r6", 6.5, "a"]),
    "units": ("time,temp\ns,degC\n" + lines("{n},{half}"), [6, 6.5]),
    "equal units": ("x,y\nmm,mm\n" + lines("{n},{half}"), [6, 6.5]),
    "stray quotes between tabs": ('id\ttext\n1\t"open\n2\tshut"\n', [2, 'shut"']),
    "a lone CR": ("id,text,label\n2,fine,1\n1,good\rmore,0\n", [1, "good\rmore", 0]),
    "short rows": ("a,b,c\n1,2,3\n4,5\n6,7,8\n", [6, 7, 8]),
    "a footer": ("a,b\n1,2\n3,4\nExported today\n\nEnd\n", [3, 4]),
    "a comment among the rows": ("a,b\n1,2\n# note\n3,4\n", [3, 4]),
    "single quotes": ("a,b\n1,'x'\n3,'z'\n2,'y, z'\n", [2, "y, z"]),
    "single quotes in every row": ("name,age\n'Lee, A',3\n'Ng, B',4\n", ["Ng, B", 4]),
    "quotes as text": ('a,b\n1,z\n2,"x"y\n', [2, '"x"y']),
    "a quote in the header": ('"a"x,b\n1,2\n', [1, 2]),
    "a late backslash": (LATE + '2,"a \\"b\\" c"\n' + "1,plain\n" * 50, [1, "plain"]),
    "a late escaped comma": (LATE + "2,a\\,b\n", [2, "a,b"]),
    "cp1252 in a row": ("a,b\n1,Zoë\n".encode("cp1252"), [1, "Zoë"]),
    "cp1252 in the header": ("é,b\n1,2\n".encode("cp1252"), [1, 2]),
    "UTF-16": ("a,b\n1,Zoë\n".encode("utf-16"), [1, "Zoë"]),
    "UTF-16 with no mark": ("a,b\n1,Zoë\n".encode("utf-16-be"), [1, "Zoë"]),
    "UTF-32": ("a,b\n1,Zoë\n".encode("utf-32"), [1, "Zoë"]),
    "two tables": ("a,b\n1,2\n3,4\n5,6\n\nc,d\n7,8\n9,10\n11,12\n", [11, 12]),
    "a decimal comma or a list": ('id,tags\n1,"1,2"\n2,"3,4"\n', [2, 3.4]),
    "a comma before three digits": ('n,b\n5,x\n"1,007",y\n', [1007, "y"]),
    "a late decimal comma": (f"a\tb\tc\n{UNSAMPLED}3,5\t1\tx\n{UNSAMPLED}2\t2.5\tx\n", [2, 2.5, "x"]),
    "columns with two marks": ("id;a;b\n1;9,80;0.750\n2;3,10;2.125\n", [2, 3.1, 2.125]),
}
NOTES = {
    "markers in most rows": ("v,n\n?,1\n?,2\n?,3\n6.5,4\n", [6.5, 4]),
    "a few words": ("v\n" + lines("{n}") + "lost\n7\n", [7]),
    "zero dates": ("d\n0000-00-00\n0000-00-00\n2026-01-31\n", ["2026-01-31T00:00:00Z"]),
    "Oracle's dates": ("d\n01-FEB-26\n31-JAN-26\n", ["2026-01-31T00:00:00Z"]),
    "Oracle's times": ("d,n\n31-JAN-26 09.30.15.000000 PM,1\n", ["2026-01-31T21:30:15Z", 1]),
    "dates among markers": ("d,n\n?,1\n?,2\n1/31/26,3\n", ["2026-01-31T00:00:00Z", 3]),
    "SAS dates": ("d\n31JAN2026\n", ["2026-01-31T00:00:00Z"]),
    "short years": ("d,n\n2/1/26 10:00,2\n1/31/26 9:30,1\n", ["2026-01-31T09:30:00Z", 1]),
    "Apache's times": ("d,n\n31/Jan/2026:09:30:00 +0100,1\n", ["2026-01-31T08:30:00Z", 1]),
    "Twitter's times": ("d,n\nSat Jan 31 09:30:00 +0000 2026,1\n", ["2026-01-31T09:30:00Z", 1]),
    "day or month": ("d\n01/02/2026\n", ["2026-02-01T00:00:00Z"]),
    "SQL Server's times": ("d,n\n2026-01-31 09:30:15.1234567,1\n", ["2026-01-31T09:30:15.123456Z", 1]),
    "Swiss thousands": ("v,n\n1'249.50,1\n", [1249.5, 1]),
    "spaces in integers": ("v;n\n12;1\n1 249;2\n", [1249, 2]),
    "leading zeros": ("v\n007\n", [7]),
    "NumPy's repr": ('v,n\n"[np.float32(0.5), np.float32(-2.0)]",1\n', [[0.5, -2.0], 1]),
    "NumPy's strings": ("v;n\n[np.str_('a'), np.str_('b, c')];1\n", [["a", "b, c"], 1]),
    "Postgres arrays": ('v,n\n"{1,2}",1\n', [[1, 2], 1]),
    "pipes in a cell": ("n,v\n2,War\n3,Crime\n1,Drama|War\n", [1, ["Drama", "War"]]),
    "single quotes": ("id,name\n1,'red fox'\n", [1, "red fox"]),
    "a comment as the header": ("# made by tool, version 2\n1.5,2.5\n3.5,4.5\n", [3.5, 4.5]),
    "labels between tabs": ("text\tlabels\nnice\t3,7\nbad\t12,20\n", ["bad", "12,20"]),
    "backslashes": ("id,text\n1,a\\tb\n", [1, "a\tb"]),
    "late backslashes": (LATE.replace(",", "\t") + "2\ta\\nb\n" + "1\tplain\n", [1, "plain"]),
    "two words a line": ("from to\nann bo\ncy di\n", ["cy", "di"]),
    "a dot beside decimal commas": ("price;lat\n9,80;52.520\n3,10;48.137\n", [3.1, 48.137]),
}


DECLARED = {
    "markers": ("v\n1.5\n?\nlost\n2.5\n", "float32", [2.5]),
    "thousands": ("v;n\n5;1\n1 249;2\n", "int64", [1249, 2]),
    "a format": ("v\n31-JAN-26\n", "timestamp", ["2026-01-31T00:00:00Z"]),
    "an order": ("v\n01/02/2026\n", "timestamp", ["2026-02-01T00:00:00Z"]),
}


def follow(tmp_path, content, message, last_row, **spec):
    advised = proposals(message)
    assert advised, message
    results = [in_order(tmp_path / str(number), content, **spec, **one) for number, one in enumerate(advised)]
    assert list(results[0].rows()[-1].values()) == last_row, message
    return results[0]


@pytest.mark.parametrize("name", STOPS)
def test_each_way_out_of_a_stop_works(tmp_path, name):
    content, last_row = STOPS[name]
    with pytest.raises(DataError) as stop:
        in_order(tmp_path, content)
    follow(tmp_path, content, str(stop.value), last_row)


@pytest.mark.parametrize("header", ["ascii", "own"])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("shift_jis", "名前,住所\n山田太郎,東京都\n佐藤花子,大阪府\n"),
        ("utf-16", "名字,城市\n张三,北京\n李四,上海\n"),
        ("gbk", "姓名,城市\n张三,北京\n李四,上海\n"),
        ("euc_kr", "이름,도시\n김철수,서울\n이영희,부산\n"),
        ("cp1251", "имя,город\nИван,Москва\nЮлия,Санкт-Петербург\n"),  # noqa: RUF001
        ("cp1252", "nombre,país\nJosé,España\nMuñoz,Perú\n"),
    ],
)
def test_the_advised_encoding_gives_the_text_and_shows_a_cell_of_it(tmp_path, encoding, text, header):
    text = "a,b\n" * (header == "ascii") + text
    with pytest.raises(DataError) as stop:
        in_order(tmp_path, text.encode(encoding))
    message, rows = str(stop.value), [line.split(",") for line in text.splitlines()]
    dataset = in_order(tmp_path, text.encode(encoding), **proposals(message)[0])
    assert [list(dataset.types), *(list(row.values()) for row in dataset.rows())] == rows
    assert any(f'if "{cell}" is right' in message for row in rows for cell in row if not cell.isascii())


@pytest.mark.parametrize("start", [b"\x89PNG\r\n\x1a\n", b"\x7fELF", bytes(5000)], ids=range(3))
def test_what_is_no_text_gets_no_advice_on_encodings(tmp_path, start):
    with pytest.raises(DataError, match=r"it is (a picture|not text)") as stop:
        in_order(tmp_path, start + bytes(range(256)))
    assert "encoding" not in str(stop.value).replace(str(tmp_path), "")


def test_a_zero_byte_in_a_cell_of_utf_8_is_text(tmp_path):
    assert in_order(tmp_path / "short", "a,b\n1,\0\n").column("b") == ["\0"]
    assert in_order(tmp_path, "1,a\0\n" + "2,Zoë Müller\n" * 5000).column("column_2")[0] == "a\0"


@pytest.mark.parametrize("name", DECLARED)
def test_the_advice_on_cells_that_do_not_fit_their_type_works(tmp_path, name):
    content, type_, last_row = DECLARED[name]
    with pytest.raises(DataError) as stop:
        in_order(tmp_path, content, columns={"v": {"type": type_}})
    follow(tmp_path, content, str(stop.value), last_row, columns={"v": {"type": type_}})


@pytest.mark.parametrize("name", NOTES)
def test_the_advice_of_a_note_works_and_is_not_given_again(tmp_path, name):
    content, last_row = NOTES[name]
    notes = in_order(tmp_path, content).notes
    assert not proposals(follow(tmp_path, content, notes, last_row).notes)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('1,"red",5\n2,"N,6\n3,"blue","N\n', 'NULL as "N'),
        ('"id","text"\n' + lines('{n},"fine"') + '7,"a"b"\n', "text after a closing quote"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Quote the cells that hold the delimiter"),
    ],
)
def test_no_setting_is_proposed_where_none_would_give_the_right_rows(tmp_path, content, cause):
    with pytest.raises(DataError, match=cause) as stop:
        in_order(tmp_path, content)
    assert not proposals(str(stop.value))


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        ("2.5\xa0", "padded with special spaces"),
        ('"1,23,456"', "lakhs"),
        ('="00501"', "formulas"),
        ("'00501", "apostrophe"),
        ("12.5 kg", "units"),
        ("<0.5", "bounds"),
        ("12 €", "formatted"),
        ("np.float64(2.5)", "repr"),
        ('"[[1, 2], [3]]"', "No type of list"),
    ],
)
def test_a_column_that_no_setting_reads_still_gets_its_note(tmp_path, cell, reason):
    assert reason in in_order(tmp_path, f"id,v\n1,{cell}\n2,{cell}\n").notes


@pytest.mark.parametrize("cell", ["?", "$5", "007", "31-JAN-26", '"[1, 2]"'])
def test_a_column_gets_one_note_however_many_files_have_it(tmp_path, cell):
    files = [f"id,v\n{n},{cell}\n{n},{cell if cell != '?' else 5}\n" for n in range(3)]
    (note,) = in_order(tmp_path, files).manifest.notes
    assert 'column "v"' in note
