{{- $name := include "residuum.name" . }}
{{- $proxy := list . "proxy" }}
{{- $configuration := tpl (.Files.Get "files/haproxy.cfg") . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-proxy
  labels: {{- include "residuum.labels" $proxy | nindent 4 }}
data:
  haproxy.cfg: | {{- $configuration | trim | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-proxy
  labels: {{- include "residuum.labels" $proxy | nindent 4 }}
spec:
  replicas: {{ .Values.proxy.replicas }}
  # A new proxy needs a moment to find the replicas.
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "residuum.selector" $proxy | nindent 6 }}
  template:
    metadata:
      labels: {{- include "residuum.labels" $proxy | nindent 8 }}
      annotations:
        checksum/configuration: {{ sha256sum $configuration | quote }}
    spec:
      {{- include "residuum.podBasics" . | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "residuum.selector" $proxy | nindent 14 }}
      containers:
        - name: haproxy
          image: {{ .Values.proxy.image | quote }}
          args: [haproxy, -f, /etc/haproxy/haproxy.cfg]
          ports:
            - name: http
              containerPort: {{ .Values.ports.http }}
            - name: metrics
              containerPort: {{ .Values.ports.proxyMetrics }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 3
            periodSeconds: 5
          # Connections keep coming until every node has dropped this pod from the Service.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
          resources: {{- toYaml .Values.proxy.resources | nindent 12 }}
          {{- include "residuum.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - name: configuration
              mountPath: /etc/haproxy
              readOnly: true
      volumes:
        - name: configuration
          configMap:
            name: {{ $name }}-proxy
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "residuum.labels" (list . "api") | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "residuum.selector" $proxy | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.ports.http }}
---
# Apart from the API's Service, which may be a public load balancer.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-proxy
  labels: {{- include "residuum.labels" $proxy | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "residuum.selector" $proxy | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.ports.proxyMetrics }}
