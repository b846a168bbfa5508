format: 1
scenarios:
  - name: refund
    messages:
      - I want my money back.
      - "Order #007, from 2026-03-01."
      - Yes
    calls:
      - tool: get_order
        arguments: {order: 007}
        long_answer: get_order-1
      - tool: issue_refund
        arguments: {order: 007, amount: 200}
        error: That is more than the total.
      - tool: issue_refund
        arguments: {order: 007, amount: 20.5, on: 2026-03-02, at: 9:30, notify: true}
        answer: null

  - messages: How many mugs are left?
    calls:
      - [get_stock, {item: mug}, {left: 14}]
      - tool: list_items
    says: [14]

long_answers:
  get_order-1: '{"order": "007", "total": 20.5}'

tools:
  - {name: list_items, description: List what the shop sells.}

system_prompt: |
  Ask before you refund.
