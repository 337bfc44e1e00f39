# FBK's IWSLT 2017 experiment (Lakew et al.): a model for each of the 20 directions.
# Put MASSIVE (FitzGerald et al., 2022) in the folder massive, as a line-aligned file for each split and language.
name: fbk-single
directions: [en-nl, en-de, en-it, en-ro, nl-en, nl-de, nl-it, nl-ro, de-en, de-nl,
             de-it, de-ro, it-en, it-nl, it-de, it-ro, ro-en, ro-nl, ro-de, ro-it]
data:
  train: massive/train.{lang}
  dev: massive/dev.{lang}
  test: massive/test.{lang}
search: {decodings: 1}
candidates: [single]
budget: {trials: 1}
fixed: {train.max_seconds: 15}        # 300 s in all
