apiVersion: 1
providers:
  - name: reviewlanes
    type: file
    options:
      path: /etc/dashboards
