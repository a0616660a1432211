{{/* Short enough to take "-processor" within 63 characters. */}}
{{- define "spoke.name" -}}
{{- ternary .Release.Name (printf "%s-spoke" .Release.Name) (contains "spoke" .Release.Name) | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "spoke.selector" -}}
app.kubernetes.io/name: spoke
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "spoke.labels" -}}
{{ include "spoke.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
