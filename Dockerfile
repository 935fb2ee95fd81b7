# The image that `rowmill train --on kubernetes` runs. See docs/jobs.md.
FROM debian:12-slim AS build
COPY . /source
WORKDIR /source
RUN scripts/build && strip build/rowmill
# The packages of the libraries that it loads.
RUN objdump -p build/rowmill | awk '$1 == "NEEDED" { print "/*-linux-gnu/" $2 }' \
    | xargs dpkg-query --search | cut -d: -f1 | sort -u >/packages

FROM debian:12-slim
COPY --from=build /packages /packages
RUN apt-get update && xargs apt-get install -y --no-install-recommends </packages \
    && rm -rf /packages /var/lib/apt/lists/*
COPY --from=build /source/build/rowmill /usr/local/bin/rowmill
CMD ["rowmill", "--help"]
