# nextbar run --study examples/simulated.yaml
# What a found edge looks like. The prices are simulated, with a planted edge far larger than any real one.
demo: simulated
models: [naive_bayes, logistic]
tune: false
