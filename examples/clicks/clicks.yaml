# Daily click logs: no header, and a label, 13 counts and 26 ids with tabs between them.
source: uploads/*.tsv.gz
destination: dataset
schedule: null
sense: {quiet_period: 0, wait: 0}
csv: {names: [label, "I{1..13}", "C{1..26}"]}
label: label
columns:
  "I*": {expr: "ln(1 + greatest(value, 0))"}
  "C*": {vocabulary: {min_count: 20}}
vectors: {dense: ["I*"], ids: ["C*"]}
