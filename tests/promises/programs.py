"""Things that a user's script may do with the command line, and what comes of them."""

from contextlib import chdir
from pathlib import Path

from tests.promises.commands import attempt, lines, manifest, rows_by_split, run

_PLAIN = "id,user,fold,x,at\n" + "".join(
    f"{n},u{n % 7},{'abc'[n % 3]},{n}.5,2026-01-{n + 1:02}\n" for n in range(24)
)

# By name: a spec as it is typed, and a file to convert with it. These hold the spellings and the
# defaults that the JSON Schema cannot tell.
SPECS = {
    "no settings": (
        "{}",
        "id,zip,ok,x,big,at,text\n1,00501,true,0.5,16777217.25,2026-01-31 09:30, a \n2,10001,false,NA,,,NA\n",
    ),
    "found dialect": ("{}", 'id;x;text\n1;1,5;"a;b"\n2;2,25;c\n'),
    "given dialect": (
        """
        csv: {delimiter: tab, quote: none, escape: none, encoding: latin-1, header: false, names: [id, x, t],
              skip_rows: 1, skip_footer: 1, comment: "#", trim: false, pad_short_rows: true,
              skip_empty_rows: true, decimal: ",", thousands: ".", missing: ["?"]}
        """,
        'A title\n1\t1.000,5\t"é \n# a comment\n\t\t\n2\t?\nThe end\n',
    ),
    "columns": (
        """
        columns:
          "f*": {type: float64, default: -1}
          label: {offset: 1, scale: 2}
          country: {labels: {FR: 0, NO: 1}}
          pay: {labels: labels.csv}
          day: {format: day_first}
          when: {format: "%Y%m%d"}
          e: {type: list<float32>, length: 2}
          m: {missing: [none], decimal: ","}
        """,
        'id,f1,label,country,pay,day,when,e,m\n1,,-1,NO,1,01/02/2026,20260304,"[1, 2]","1,5"\n'
        '2,2,1,FR,2,03/02/2026,20260305,"[3, 4]",none\n',
    ),
    "shaping": (
        """
        select: [1, "x*", 5, user, shop]
        drop: user
        rename: {at: day}
        path_columns: [shop]
        vectors: {v: [x]}
        """,
        _PLAIN,
    ),
    "split by share of a text": ("{splits: {train: 0.5, eval: 0.5}, split_by: user}", _PLAIN),
    "split by share of an integer": ("{splits: {train: 0.5, eval: 0.5}, split_by: [id]}", _PLAIN),
    "split by value": ("{splits: {train: [a, b], eval: [c]}, split_by: [fold]}", _PLAIN),
    "split by time": (
        "{splits: {train: {before: '2026-01-10'}, eval: {since: '2026-01-10'}}, split_by: [at]}",
        _PLAIN,
    ),
    "all the rest": (
        """
        mode: replace
        schedule: null
        sense: {quiet_period: 0, marker: _SUCCESS, interval: 5, wait: 0,
                subscription: projects/p/subscriptions/s}
        sample: 0.5
        bad_rows: {max: 1, max_fraction: 0.5}
        allow: {new_columns: true, absent_columns: true}
        gates:
          - {min_rows: 1, max_row_change: 0.5}
          - {column: x, min: 0, max: 100, max_missing: 0, max_drift: 0.5}
          - {column: fold, allowed: [a], action: warn}
        output: {layout: blocks, compression: gzip, shard_size: 8MB, shuffle: false, seed: 3}
        range_size: 64KiB
        limits: {record_size: 4096, columns: 10}
        runner: {workers: 1}
        google_connection: other
        """,
        _PLAIN + "a bad row\n",
    ),
}

# In order, in a folder with the files of `exit_statuses`.
_SCRIPT = """
--version
no-such-command
convert a.csv
convert absent.csv --to d
convert a.csv --to d --no-such-flag
convert a.csv --to d --spec unknown.yaml
inspect a.csv --write found.yaml
plan a.csv --to d --spec found.yaml --workers 2 --range-size 64KiB
convert a.csv --to d --spec found.yaml --workers 1 --range-size 100
convert a.csv --to d
convert ragged.csv --to d
convert b.csv --to d --spec gated.yaml
approve d
approve d
tag d prod 1
show d --version prod
show d --version 99
show absent
cat d --split absent
rejects d --version 1
stats d --split train
diff d 1
diff d prod 2
compact d
verify d --deep
remove d b.csv
remove d absent.csv
convert b.csv --to d --retake --spec found.yaml
convert --to d --spec blocks.yaml
convert --to d --spec blocks.yaml --rebuild --drop-missing
rollback d prod
tag d prod --delete
gc d
gc d --keep 1 --dry-run
gc d --keep 1 --grace 0
versions d
report d
report d --to page.html --version 6
export-metadata d --to metadata
worker d/builds/absent/convert.json --index 0
init home
"""


def converted(name, folder):
    """Convert with one of `SPECS`, and give what was stored."""
    spec, text = SPECS[name]
    (source := folder / ("shop=7/a.csv" if "path_columns" in spec else "shop/a.csv")).parent.mkdir()
    source.write_bytes(text.encode("latin-1"))
    (folder / "labels.csv").write_text("code,label\n1,card\n2,cash\n")
    (folder / "spec.yaml").write_text(spec)
    run("convert", source, "--to", folder / "d", "--spec", folder / "spec.yaml")
    stored = manifest(folder / "d")
    return {
        **{key: stored[key] for key in ("layout", "compression", "columns", "vectors")},
        "rows": rows_by_split(folder / "d"),
        "rejects": [[one["offset"], one["line"], one["text"]] for one in lines("rejects", folder / "d")],
    }


def exit_statuses(folder):
    """Run a script of commands, and give each one's status and the files that they wrote."""
    files = {
        "a.csv": "id,x\n1,0.5\n2,1.5\n",
        "b.csv": "id,x\n3,99.5\n",
        "ragged.csv": "id,x\n4,1.5\n5\n",
        "unknown.yaml": "no_such_key: 1",
        "gated.yaml": "gates: [{column: x, max: 10}]",
        "blocks.yaml": "{source: a.csv, output: {layout: blocks, compression: gzip}}",
    }
    with chdir(folder):
        for name, text in files.items():
            Path(name).write_text(text)
        script = enumerate(_SCRIPT.strip().splitlines(), 1)
        statuses = {f"{number}: {line}": attempt(*line.split())[0] for number, line in script}
        written = [str(path) for path in sorted(Path().rglob("*")) if path.is_file() and path.parts[0] != "d"]
    return {"statuses": statuses, "files": dict.fromkeys(written, True)}
