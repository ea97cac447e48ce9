# The model of the vote in `shrink`.
check_model = find_program('check.sh')
test('model-vote', check_model, args: 'quick', suite: 'slow', timeout: 600)
test('model-vote-long', check_model, args: 'long', suite: 'slow', timeout: 3600)
