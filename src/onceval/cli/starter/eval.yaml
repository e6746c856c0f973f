name: sums
dataset: data.jsonl
prompt: "Answer with a number: {{ input }}"
targets:
  - python: app.py:answer
  # To test a model, set its key and add it here, or run with -m PROVIDER/MODEL.
  # - anthropic/claude-haiku-4-5
  # - {model: openai/gpt-5-mini, params: {max_tokens: 1000}}
  # - ollama/llama3.2
graders:
  - number
gate: {min_pass_rate: 0.8}
