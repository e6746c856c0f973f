dataset:
  hub: ${HUB:-openai/gsm8k}
  revision: ${REVISION-740312add88f781978c0658806c59bc2815b9866}
  config: main
  split: test
  input: question
  expected: "{{ answer.split('####')[-1] | trim }}"
fewshot: {split: train, count: 5, answer: "{{ answer }}"}
prompts:
  plain: "{{ question }}"
  steps: "{{ question }}\nWork it out step by step, and end with #### and the number."
targets:
  - &model
    model: ${MODEL_A:-openai/gpt-4.1-nano}
    base_url: ${BASE_URL:-https://api.openai.com/v1}
    params: {temperature: 0, max_tokens: 512}
  - {<<: *model, model: "${MODEL_B:-openai/gpt-4o-mini}"}
  - {<<: *model, model: "${MODEL_C:-openai/gpt-4.1-mini}"}
graders: [number]
