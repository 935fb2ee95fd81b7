# The image that `rowmill train --on kubernetes` runs. See docs/jobs.md.
ARG BASE=debian:12-slim
FROM $BASE AS build
COPY . /source
WORKDIR /source
RUN scripts/build && cmake --install build --prefix /installed --strip
# The packages of the libraries that it loads.
RUN objdump -p build/rowmill build/librowmill_*.so \
    | awk '$1 == "NEEDED" && $2 !~ /arrow|parquet/ { print "/*-linux-gnu*/" $2 }' \
    | xargs dpkg-query --search | cut -d: -f1 | sort -u >/packages

FROM $BASE
COPY --from=build /packages /packages
RUN apt-get update && xargs apt-get install -y --no-install-recommends ca-certificates </packages \
    && rm -rf /packages /var/lib/apt/lists/*
COPY --from=build /installed/bin /usr/local/bin
COPY --from=build /installed/lib/rowmill /usr/local/lib/rowmill
USER 65532:65532
CMD ["rowmill", "--help"]
