apiVersion: example.com/v1
kind: Bucket
metadata: { name: photos, namespace: default }
spec: { gigabytes: 5 }
