# What a user buys next, from what they bought before. A purchase is known at once.
source: uploads/*.csv
destination: next_item
label: item
select: [item]
order_by: [at, event]
history:
  seen: {by: user, agg: list, of: item, last: 20, delay: 0}
columns:
  item: {vocabulary: true}
  seen: {pad: left, if_missing: drop}
split_by: at
splits: {train: {before: 2026-01-18}, test: {since: 2026-01-18}}
