name: release
dataset:
  - {id: greeting, input: "Hello, world", expected: "deployed: Hello, world"}
  - {id: farewell, input: "Goodbye", expected: "deployed: Goodbye"}
targets:
  - workflow: flow.yaml
graders:
  - exact
