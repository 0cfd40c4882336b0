name: shop
profile: shop
version: "1.0"

vars:
  days: 14

flags:
  send_anonymous_usage_stats: false
