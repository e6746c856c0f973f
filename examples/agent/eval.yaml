name: agent
dataset: tasks/
targets:
  - {agent: [sh, agent.sh]}
  # - {agent: mini-swe-agent, model: anthropic/MODEL}
graders:
  - {tests: {run: [python3, -m, unittest]}}
