base:
  method: {name: "mine.py:Smoothed"}
params:
  method.amount: {uniform: [0, 0.5]}
