# Daily payments. A payment is known to be a fraud three days later.
source: uploads/*.csv
destination: fraud
label: fraud
drop: [event, at, user, shop, item]
order_by: [at, event]
history:
  visits: {by: user, agg: count, over: 1d}
  spend: {by: user, agg: mean, of: amount, over: 7d}
  risk: {by: shop, agg: mean, of: fraud, over: 7d, delay: 3d}
derive:
  unusual: ln(amount / spend)
columns:
  "*": {impute: mean, standardize: true}
  visits: {expr: ln(1 + value)}
vectors: {dense: [amount, visits, spend, risk, unusual]}
split_by: at
splits: {train: {before: 2026-01-18}, test: {since: 2026-01-18}}
