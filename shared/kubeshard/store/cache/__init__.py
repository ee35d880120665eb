"""The cached objects of each view: how producers write them, and how passes read them."""
