apiVersion: v2
name: spoke
description: HubSpot changes to Kafka, SQL targets and back
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
