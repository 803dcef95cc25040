name: nextbar
