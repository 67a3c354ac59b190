{{- if .Values.monitoring.enabled }}
{{- range $component, $port := dict "replica" "http" "proxy" "metrics" }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "residuum.name" $ }}-{{ $component }}
  labels: {{- include "residuum.labels" (list $ $component) | fromYaml | merge (deepCopy $.Values.monitoring.labels) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "residuum.selector" (list $ $component) | nindent 6 }}
  endpoints:
    - port: {{ $port }}
      interval: {{ $.Values.monitoring.interval }}
      {{- if eq $component "replica" }}
      authorization:
        credentials:
          name: {{ $.Values.keys.secret | quote }}
          key: {{ $.Values.keys.metricsEntry | quote }}
      {{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "residuum.name" . }}
  labels: {{- include "residuum.labels" (list . "replica") | fromYaml | merge (deepCopy .Values.monitoring.labels) | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
