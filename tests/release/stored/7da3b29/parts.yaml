base:
  method: {name: "mine.py:Smoothed"}
rows:
  smoothed: {}
  sharp: {method.amount: 0}
