# Shows what each pull request would write to the cluster. Unless that is nothing, the job fails until someone adds the
# label plan-approved. After a further push, the label has to be added again.
#
# It needs no access to the cluster, and no key. Where NATS can be reached, run this on a schedule, and publish the file
# at the address in the secret RECKON_HISTORY_URL. The file shows every watched object but the values of Secrets.
#   reckon export history.jsonl --since 1h --stand-ins
name: plan
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled]
permissions:
  contents: read
jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with: { fetch-depth: 0 }
      - uses: actions/setup-node@v4
        with: { node-version: 24 }
      - run: npm ci
      - name: Fetch the history
        run: curl --fail --silent --show-error --location --output history.jsonl "${HISTORY_URL:?Set the secret RECKON_HISTORY_URL}"
        env:
          HISTORY_URL: ${{ secrets.RECKON_HISTORY_URL }}
      - name: Plan
        run: |
          git worktree add --quiet --detach .base "$BASE"
          status=0
          npx --no reckon plan --base .base/reckon.yaml --from history.jsonl --markdown > plan.md || status=$?
          cat plan.md >> "$GITHUB_STEP_SUMMARY"
          if [ "$status" = 1 ] && [ -s plan.md ] && [ "$APPROVED" = true ]; then status=0; fi
          exit "$status"
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
          APPROVED: ${{ github.event.label.name == 'plan-approved' }}
