name: invoices
dataset: invoices.jsonl
prompt: "{{ input }} Reply with the number alone."
targets:
  - model: ${MODEL:-openai/gpt-4.1-mini}
    base_url: ${BASE_URL:-https://api.openai.com/v1}
    params: {temperature: 0, max_tokens: 50}
graders:
  - exact  # wrong on purpose: to it, 1500 is not $1,500.00
