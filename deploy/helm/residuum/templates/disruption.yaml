{{- range $component := list "replica" "proxy" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "residuum.name" $ }}-{{ $component }}
  labels: {{- include "residuum.labels" (list $ $component) | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "residuum.selector" (list $ $component) | nindent 6 }}
{{- end }}
