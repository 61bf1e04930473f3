global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: reviewlanes
    static_configs:
      - targets: ["reviewlanes:9464"]
