name: help-desk
dataset: questions.yaml
targets:
  - {python: app.py:answer, label: help-desk}
graders:
  - tool_called: {tool: "{{ tool }}", arguments: "{{ arguments | default({}) }}"}
  - name: correct
    judge:
      model: ${JUDGE:-openai/gpt-4.1-mini}
      base_url: ${BASE_URL:-https://api.openai.com/v1}
      params: {temperature: 0, max_tokens: 300}
      rubric: The answer gives the facts of the reference, and contradicts none of them.
      reference: true
gate:
  critical_tags: [money]
  baseline: baseline.json
  max_drop: 0.03
  allow_changed_graders: true  # a stand-in judged this baseline; remove the line once you have renewed it
