image:
  # No image is published: build deploy/Dockerfile and push it to your registry.
  # The default names a registry on the node, so that nobody else's image is ever pulled.
  repository: localhost/spoke
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The text of spoke.toml: --set-file settings=spoke.toml. It goes in a ConfigMap, so write secrets as ${VARIABLE}.
settings: |
  [hubspot]
  token = "${HUBSPOT_TOKEN}"

  [kafka]
  brokers = "kafka:9092"

# Variables for every stage, such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: {}
# Variables from Secrets that you create: KAFKA_PASSWORD: { name: spoke, key: kafka-password }
secretEnv: {}
# Secrets as files: with `kafka: kafka-ca`, each key of the Secret kafka-ca is /etc/spoke-secrets/kafka/KEY.
secretFiles: {}

listenAddress: 0.0.0.0
logFormat: json

# One pod.
reader:
  # Like the keys of the same name above, for this stage alone.
  env: {}
  secretEnv:
    HUBSPOT_TOKEN: { name: spoke, key: hubspot-token }
  secretFiles: {}
  # Serves /metrics, /healthz and /readyz.
  port: 9464
  resources:
    requests: { cpu: 100m, memory: 128Mi }
    limits: { memory: 512Mi }
  # Keeps the cache across restarts, which makes them quicker. Kafka holds the state either way.
  cacheVolume:
    enabled: false
    size: 10Gi
    storageClassName: ""

# One pod.
processor:
  # Like the keys of the same name above, for this stage alone.
  env: {}
  secretEnv: {}
  secretFiles: {}
  # Serves /metrics, /healthz and /readyz.
  port: 9464
  resources:
    requests: { cpu: 100m, memory: 128Mi }
    limits: { memory: 1Gi }
  # Keeps the cache across restarts, which makes them quicker. Kafka holds the state either way.
  cacheVolume:
    enabled: false
    size: 10Gi
    storageClassName: ""

# It needs HUBSPOT_TOKEN only if there are syncs.
writer:
  # Writers share each target's partitions. 0 leaves the topics to your own consumers.
  replicas: 1
  # Like the keys of the same name above, for this stage alone.
  env: {}
  secretEnv: {}
  secretFiles: {}
  # Serves /metrics, /healthz and /readyz.
  port: 9464
  resources:
    requests: { cpu: 100m, memory: 128Mi }
    limits: { memory: 1Gi }

# Empty means the namespace's default account. Spoke never calls the Kubernetes API.
serviceAccountName: ""
podAnnotations: {}
podLabels: {}
# On OpenShift, set runAsUser, runAsGroup and fsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
nodeSelector: {}
tolerations: []
affinity: {}
# Time to finish the commit in hand.
terminationGracePeriodSeconds: 90

# Both need the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
alertRules:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: { grafana_dashboard: "1" }
