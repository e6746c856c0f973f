max_recovery_attempts: 2
boundary: {path: boundary.py, sha256: d0a2ecf6cdee1c185b47cd270ea6aa7f506e2f0907df9ef4cd9a0f2a5368f31d}
steps:
  - id: prepare
    command: [sh, -c, "echo 'Under construction' > page.txt; echo page.txt"]
    recovery: retry_safe
    boundary: default
  - id: change
    agent: [sh, agent.sh]
    prompt: "Make {{ steps.prepare.output }} say: {{ input }}"
    recovery: retry_safe
    boundary: default
    graders:
      - contains: Rewrote
  - id: deploy
    command: [deploy, page.txt]
    side_effect: network
    recovery: manual
    resources: {site: exclusive}
    timeout: 1m
