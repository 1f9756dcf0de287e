# Shaped like python:3.12-slim, to show that a stock image works unmodified:
# python3 is only in /usr/local/bin, there is a CMD, and there is no numpy.
FROM mayfly-python:latest
RUN ln -s "$(readlink -f /usr/bin/python3)" /usr/local/bin/python3 \
 && ln -s python3 /usr/local/bin/python \
 && rm -r /usr/bin/python3 /usr/bin/python /usr/lib/python3*/dist-packages/* /usr/share/matplotlib \
 && ! python3 -c "import numpy"
ENV PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin
CMD ["python3"]
