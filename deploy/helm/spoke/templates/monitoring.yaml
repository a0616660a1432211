{{- define "spoke.monitoring.metadata" -}}
{{- $root := first . -}}
metadata:
  name: {{ include "spoke.name" $root }}-{{ index . 1 }}
  labels:
    {{- include "spoke.labels" $root | nindent 4 }}
    {{- with (last .).labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "spoke.monitoring.metadata" (list . "metrics" .Values.serviceMonitor) }}
spec:
  selector:
    matchLabels:
      {{- include "spoke.selector" . | nindent 6 }}
  endpoints:
    - { port: http, path: /metrics, interval: {{ .Values.serviceMonitor.interval | quote }} }
{{- end }}

{{- if .Values.alertRules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "spoke.monitoring.metadata" (list . "alerts" .Values.alertRules) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "spoke.monitoring.metadata" (list . "dashboard" .Values.dashboard) }}
data:
  spoke.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
