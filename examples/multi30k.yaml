# English to German on Multi30k (Elliott, Frank, Sima'an and Specia, 2016), read from its repository.
# The same file runs on a CPU or a GPU: the defaults fit themselves to either.
name: multi30k
directions: [en-de]
data:
  train: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/train.{lang}.gz
  dev: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/val.{lang}.gz
  test: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/test_2016_flickr.{lang}.gz
budget: {minutes: 30}
