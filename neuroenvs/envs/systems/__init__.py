"""The built-in systems. A file `two_words.py` here gives the ids `{True or Neuro}TwoWords-v0`.

Its function `build` takes the keywords of `gym.make`, and returns the `Setup` of the true system.
"""
