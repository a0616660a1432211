{{- if not (regexMatch "(?m)^\\x{FEFF}?\\s*(\\[\\s*kafka\\s*\\]|kafka\\s*[.=])" .Values.settings) }}
{{- fail "settings has no [kafka] section. The stages run in separate pods, so they cannot share the embedded log." }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "spoke.name" . }}
  labels:
    {{- include "spoke.labels" . | nindent 4 }}
data:
  spoke.toml: {{ .Values.settings | quote }}
