%YAML 1.2
---
application:
  title: GAS frozen sections, for research use only
  version: 0.2.0
  input-formats: ["file"]
  output-formats: ["file"]

resources:
  cpu: 2
  gpu: 0
  memory: 4Gi
