name: ticket-router
dataset: {path: tickets.csv, input: ticket, expected: team}
targets:
  - python: router.py:route
graders:
  - exact
gate: {min_pass_rate: 0.8, critical_tags: [urgent]}
