apiVersion: v2
name: millrace
description: A Kafka-compatible broker that keeps its records in a bucket
type: application
version: 0.1.0
kubeVersion: ">=1.29.0-0"
