# The dataset of `make demo` and `make up`. Relative paths start from this folder.
# `make demo` empties both folders, so give data that you want to keep a spec of its own.
source: ../../.local/demo/uploads
destination: ../../.local/demo/dataset
sense: {quiet_period: 2, interval: 2}
splits: {train: 0.9, eval: 0.1}
