# A space for the method in jtt.py.
base:
  method: {name: "jtt.py:JTT"}

params:
  method.first_epochs: {int: [1, 3]}
  method.upweight: {log: [1, 50]}
