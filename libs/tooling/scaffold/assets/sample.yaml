apiVersion: example.com/v1
kind: Website
metadata:
  name: hello
  namespace: default
spec:
  html: <h1>Hello</h1>
