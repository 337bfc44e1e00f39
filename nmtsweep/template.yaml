# Run with: nmtsweep sweep sweep.yaml
# Only name, directions and data.train are needed. Relative paths start at this file's folder.

name: my-sweep                      # the same name again resumes or extends the sweep
directions: [en-de, de-en]          # source-target, or patterns over the files found: "en-*"

data:                               # paths or URLs: line-aligned text, TSV, CSV, JSON, Parquet, TMX, XLIFF or PO
  train: corpus/train.{lang}        # {lang} is each side's code; or one file with both, such as en-de.tsv; or a list
  # dev: corpus/dev.{lang}          # trials are chosen on it; held out of train if absent
  # gate: corpus/gate.{lang}        # promotion is decided on it; held out of train if absent
  # test: corpus/test.{lang}        # only ever reported

budget:                             # for each direction; whichever ends first
  trials: 24
  minutes: 30

objective: bleu                     # or chrf

space: default                      # default, a family such as lstm or phrase, fast, a file, or written in place:
# space:
#   model.architecture: [transformer, lstm]
#   train.learning_rate: {low: 1e-3, high: 2e-2, log: true}
#   lstm:
#     model.attention: [dot, additive]
#   ensemble.size: [1, 2, 4]

# fixed:                            # settings taken out of the search
#   train.max_updates: 2000

# search: {sampler: tpe, pruner: none}   # by default, trials learn from other directions and earlier sweeps

# total: {hours: 8}                 # one budget for all directions, spent where the most gain is expected

# multilingual: {minutes: 60}       # also try one model for all directions: as it is, fine-tuned, and as a pivot

# overrides:                        # for some directions, in the form that --set takes
#   "*-de": {budget.trials: 8}

# promotion:                        # what a model must show to replace the champion
#   min_gain: 0.3
#   significance: 0.05
#   max_latency_ms: 50
