{{- $name := include "residuum.name" . }}
{{- $replica := list . "replica" }}
{{- if not (has .Values.device (list "cuda" "cpu")) }}
{{- fail "set device to cuda or cpu" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "residuum.labels" $replica | nindent 4 }}
spec:
  serviceName: {{ $name }}-replicas
  replicas: {{ .Values.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "residuum.selector" $replica | nindent 6 }}
  template:
    metadata:
      labels: {{- include "residuum.labels" $replica | nindent 8 }}
    spec:
      {{- include "residuum.podBasics" . | nindent 6 }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ . | quote }}
      {{- end }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      containers:
        - name: residuum
          image: "{{ required "set image.repository to where you pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          env:
            - name: RESIDUUM_REPLICA
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: RESIDUUM_DEVICE
              value: {{ .Values.device }}
            - name: RESIDUUM_LISTEN
              value: "{{ .Values.bindAddress }}:{{ .Values.ports.http }}"
            - name: RESIDUUM_AGENT_LISTEN
              value: "{{ .Values.bindAddress }}:{{ .Values.ports.agent }}"
            - name: RESIDUUM_KEYS_FILE
              value: /etc/residuum/keys
            - name: RESIDUUM_DRAIN_TIMEOUT
              value: "{{ .Values.drainSeconds | int }}"
            {{- range $variable, $value := .Values.env }}
            - name: {{ $variable | quote }}
              {{- /* Helm reads numbers as floats, and would write a million as 1e+06. */}}
              value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
            {{- end }}
          ports:
            - name: http
              containerPort: {{ .Values.ports.http }}
            - name: agent
              containerPort: {{ .Values.ports.agent }}
          # A card newer than the embedded machine code first compiles the kernels from PTX.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          # A restart ends every session, so a busy replica gets a minute to answer.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- $gpu := ternary (dict "limits" (dict .Values.gpuResource 1)) dict (eq .Values.device "cuda") }}
          resources: {{- merge $gpu .Values.resources | toYaml | nindent 12 }}
          {{- include "residuum.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - name: keys
              mountPath: /etc/residuum
              readOnly: true
      volumes:
        - name: keys
          secret:
            secretName: {{ required "set keys.secret to the name of a Secret that holds the API keys" .Values.keys.secret | quote }}
            defaultMode: 288 # 0440
            items:
              - key: {{ .Values.keys.entry | quote }}
                path: keys
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-replicas
  labels: {{- include "residuum.labels" $replica | nindent 4 }}
spec:
  clusterIP: None
  # A draining replica keeps its DNS name, so that its sessions can fetch their results.
  publishNotReadyAddresses: true
  selector: {{- include "residuum.selector" $replica | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.ports.http }}
