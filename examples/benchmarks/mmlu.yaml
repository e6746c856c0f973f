dataset:
  hub: ${HUB:-cais/mmlu}
  revision: ${REVISION-c30699e8356da336a370243923dbaf21066bb9fe}
  config: all
  split: test
  expected: "{{ answer | letter }}"
fewshot: {split: dev, count: 5, by: subject, answer: "Answer: {{ expected }}"}
prompt: |-
  {{ question }}
  {% for choice in choices %}{{ loop.index0 | letter }}. {{ choice }}
  {% endfor %}
prompts:
  plain: {system: "End with a line of the form Answer: X"}
  expert: {system: "You are an expert in {{ subject | replace('_', ' ') }}. End with a line of the form Answer: X"}
targets:
  - &model
    model: ${MODEL_A:-openai/gpt-4.1-nano}
    base_url: ${BASE_URL:-https://api.openai.com/v1}
    params: {temperature: 0, max_tokens: 512}
  - {<<: *model, model: "${MODEL_B:-openai/gpt-4o-mini}"}
  - {<<: *model, model: "${MODEL_C:-openai/gpt-4.1-mini}"}
graders: [choice]
