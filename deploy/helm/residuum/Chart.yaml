apiVersion: v2
name: residuum
description: Sparse solvers and splines on many GPUs, behind a proxy that routes by session
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
