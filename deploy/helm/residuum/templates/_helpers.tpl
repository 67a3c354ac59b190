{{/* Short enough for the suffixes of the services and the pods' revision labels. */}}
{{- define "residuum.name" -}}
{{- $name := ternary .Release.Name (printf "%s-residuum" .Release.Name) (contains "residuum" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 48 | trimSuffix "-" -}}
{{- end -}}

{{/* Takes the root context and a component's name. */}}
{{- define "residuum.selector" -}}
app.kubernetes.io/name: residuum
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "residuum.labels" -}}
{{ include "residuum.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{- define "residuum.podBasics" -}}
automountServiceAccountToken: false
{{- /* Service links would set variables such as RESIDUUM_PORT. */}}
enableServiceLinks: false
terminationGracePeriodSeconds: {{ add .Values.drainSeconds 20 }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{- define "residuum.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end -}}

{{/* The proxy's own errors have the server's form. Takes a status, a title, a code and a detail. */}}
{{- define "residuum.problem" -}}
{{- $problem := dict "type" "about:blank" "status" (index . 0) "title" (index . 1) "code" (index . 2) "detail" (index . 3) -}}
content-type application/problem+json string '{{ toJson $problem }}'
{{- end -}}
