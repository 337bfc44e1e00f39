# FBK's IWSLT 2017 experiment (Lakew et al.): one model for 16 directions, and zero-shot against pivoting on the other four.
# Put MASSIVE (FitzGerald et al., 2022) in the folder massive, as a line-aligned file for each split and language.
name: fbk-16
directions: [en-nl, en-de, en-it, en-ro, nl-en, nl-de, nl-it, nl-ro, de-en, de-nl,
             de-it, de-ro, it-en, it-nl, it-de, it-ro, ro-en, ro-nl, ro-de, ro-it]
data:
  train: massive/train.{lang}
  dev: massive/dev.{lang}
  test: massive/test.{lang}
search: {decodings: 1}
zero_shot: [nl-de, de-nl, it-ro, ro-it]
candidates: [multilingual, pivot]
multilingual: {trials: 1, fixed: {train.max_seconds: 300}}
