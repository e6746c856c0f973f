name: tool-loop
dataset:
  - {input: "A crate holds 48 jars. How many jars are in 37 crates and 5 loose jars?", expected: 1781}
  - {input: "What is 15% of 2,340, less 51?", expected: 300}
  - {input: "A loan of 1,000 doubles every year. What is owed after 7 years?", expected: 128000}
targets:
  - python: agent.py:solve
    model: ${MODEL:-openai/gpt-5-mini}
    base_url: ${BASE_URL:-https://api.openai.com/v1}
graders:
  - number
  - {tool_called: calculate, required: false}
budget: {target_calls: 10}
