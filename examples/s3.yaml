# Bars and a table from S3. It needs the extra `team`, and credentials in the environment, as for the AWS command line.
name: from-s3
files: s3://${PRICES_BUCKET}/bars/
tables:
  sectors: s3://${PRICES_BUCKET}/sectors.csv
features: [all, "category:sector"]
