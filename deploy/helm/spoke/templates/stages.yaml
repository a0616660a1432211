{{- range $stage := list "reader" "processor" "writer" }}
{{- $own := get $.Values $stage }}
{{- $name := printf "%s-%s" (include "spoke.name" $) $stage }}
{{- $secretFiles := merge (dict) $own.secretFiles $.Values.secretFiles }}
{{- $cache := $own.cacheVolume | default dict }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels:
    {{- include "spoke.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $stage }}
spec:
  {{- if eq $stage "writer" }}
  replicas: {{ $own.replicas }}
  {{- else }}
  # A new instance fences the old one. Side by side, each would restart and fence the other in turn.
  replicas: 1
  strategy:
    type: Recreate
  {{- end }}
  selector:
    matchLabels:
      {{- include "spoke.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $stage }}
  template:
    metadata:
      labels:
        {{- include "spoke.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $stage }}
        {{- with $.Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        checksum/settings: {{ sha256sum $.Values.settings | quote }}
        {{- with $.Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      # A Service called "spoke" would otherwise set SPOKE_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ $.Values.terminationGracePeriodSeconds }}
      securityContext:
        {{- toYaml $.Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "serviceAccountName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: {{ $stage }}
          image: "{{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}"
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - {{ $stage }}
            - --listen={{ $.Values.listenAddress }}:{{ $own.port }}
          # As variables, so that `kubectl exec ... -- spoke status` finds them too.
          env:
            {{- $fixed := dict "SPOKE_CONFIG" "/etc/spoke/spoke.toml" "SPOKE_CACHE_DIR" "/var/cache/spoke/cache" "SPOKE_LOG_FORMAT" $.Values.logFormat }}
            {{- range $variable, $value := merge (dict) $own.env $.Values.env $fixed }}
            - name: {{ $variable | quote }}
              value: {{ $value | quote }}
            {{- end }}
            {{- range $variable, $secret := merge (dict) (deepCopy $own.secretEnv) (deepCopy $.Values.secretEnv) }}
            {{- with $secret }}
            - name: {{ $variable | quote }}
              valueFrom:
                secretKeyRef: {{ toJson . }}
            {{- end }}
            {{- end }}
          ports:
            - name: http
              containerPort: {{ $own.port }}
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml $own.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/spoke, readOnly: true }
            - { name: cache, mountPath: /var/cache/spoke }
            - { name: tmp, mountPath: /tmp }
            {{- range $folder, $_ := $secretFiles }}
            - { name: secret-{{ $folder }}, mountPath: /etc/spoke-secrets/{{ $folder }}, readOnly: true }
            {{- end }}
      volumes:
        - name: settings
          configMap: { name: {{ include "spoke.name" $ }} }
        - name: cache
          {{- if $cache.enabled }}
          persistentVolumeClaim: { claimName: {{ $name }} }
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- range $folder, $secret := $secretFiles }}
        - name: secret-{{ $folder }}
          secret: { secretName: {{ $secret | quote }} }
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels:
    {{- include "spoke.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $stage }}
spec:
  clusterIP: None
  # A pod that is not ready still has metrics that say why.
  publishNotReadyAddresses: true
  selector:
    {{- include "spoke.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $stage }}
  ports:
    - { name: http, port: {{ $own.port }}, targetPort: http }
{{- if $cache.enabled }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  labels:
    {{- include "spoke.labels" $ | nindent 4 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $cache.storageClassName }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: { storage: {{ $cache.size | quote }} }
{{- end }}
{{- end }}
